from collections import defaultdict
from itertools import batched

from hypothesis import given
from hypothesis import strategies as st

from tests.records.pools import build_pool
from tests.search.toy import has_repeat
from tfcap.records import ngrams
from tfcap.records.ngrams import NgramStatistics
from tfcap.search.cider import hash_ngrams
from tfcap.text.tokens import END, FIRST_WORD

CAPTION = st.lists(st.integers(FIRST_WORD, FIRST_WORD + 3), min_size=1, max_size=14)


@given(st.lists(CAPTION, min_size=1, max_size=20))
def test_no_repeat_is_the_smallest_size_that_the_captions_never_repeat(captions):
    sizes = [n for n in ngrams.REPEAT_SIZES if not any(has_repeat(c, n) for c in captions)]
    assert NgramStatistics.from_pools([build_pool([captions])]).no_repeat == min(sizes, default=0)


def test_rarest_ngrams_are_dropped_past_the_limit(monkeypatch):
    monkeypatch.setattr(ngrams, "MAX_STORED_NGRAMS", 3)
    statistics = NgramStatistics.from_pools([build_pool([[[4]]] * 5 + [[[5]]] * 2)])
    assert sorted(statistics.counts) == [5, 5, 7]  # (4,), (4, END) and (END,)


@given(st.lists(st.tuples(CAPTION, st.integers(0, 3)), min_size=1, max_size=9), st.integers(1, 3))
def test_ngram_needs_min_unit_count_units_across_pools(images, min_unit_count):
    units_by_key = defaultdict(list)
    for caption, unit_id in images:
        for key in set(hash_ngrams([*caption, END]).numpy().ravel()) - {0}:
            units_by_key[key].append(unit_id)
    expected = {
        key: len(units)
        for key, units in units_by_key.items()
        if len(units) > 1 and len(set(units)) >= min_unit_count
    }
    pools = [
        build_pool([[caption] for caption, _ in batch], [unit_id for _, unit_id in batch])
        for batch in batched(images, 4, strict=False)
    ]
    statistics = NgramStatistics.from_pools(pools, min_unit_count)
    assert dict(zip(statistics.keys, statistics.counts, strict=True)) == expected


def test_only_systematically_doubled_tokens_may_follow_themselves():
    typing_error, reduplication = [4, 4, 5], [6, 6, 7]
    captions = [[4, 5], [5, 4]] * 60 + [typing_error, reduplication]
    arrays = NgramStatistics.from_pools([build_pool([captions])]).to_arrays()
    assert NgramStatistics.from_arrays(arrays).doubled_ids == [6]
    del arrays["phrases/doubled_ids"]
    assert NgramStatistics.from_arrays(arrays).doubled_ids is None
