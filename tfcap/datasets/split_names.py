"""Recognizes the names of splits in table cells and in paths."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from tfcap.datasets.groups import canonicalize_identifier, normalize_identifier
from tfcap.errors import UserError, suggest_name

_NAMES_BY_SPLIT = {
    "train": "train training restval trn entrenamiento entraînement entrainement apprentissage "
    "treino treinamento addestramento обучение 训练 训练集 訓練 訓練集 学習 학습 훈련",
    "val": "val valid validate validation dev validación validacion validação validacao "
    "validazione validierung валидация 验证 验证集 驗證 驗證集 検証 검증",
    "test": "test testing eval evaluation tst holdout heldout prueba pruebas teste тест 测试 "
    "测试集 測試 測試集 テスト 테스트",
}
SPLIT_NAMES = {name: split for split, names in _NAMES_BY_SPLIT.items() for name in names.split()}
# Without a sibling split, any other name is more likely to be an album's.
UNAMBIGUOUS_SPLIT_NAMES = {"train", "training", "val", "validation", "test", "testing", "holdout"}
EVALUATION_NAMES = {"eval", "evaluation"}
# Words that may accompany a split's name, as in `test_images` or `train-00000-of-00002.parquet`.
GENERIC_WORD = re.compile(
    "(image|img|photo|picture|file|name|id|caption|annotation|label|set|dataset|split|list|part"
    "|shard)s?|data|metadata|of|csv|tsv|txt|jsonl?|xlsx?|parquet|token|tar|zip|lst"
)
MAX_LABEL_CHARACTERS = 40


class SplitComponent(NamedTuple):
    """A directory or file name that contains one split's name."""

    split_name: str
    other_words: tuple[str, ...]  # excluding the generic ones


@lru_cache(maxsize=256)
def find_split_name(text: str) -> str | None:
    """Returns the key of `SPLIT_NAMES` in a label such as `Training set` or `val2017`."""
    component = parse_split_component(text) if len(text) < MAX_LABEL_CHARACTERS else None
    return component.split_name if component and not component.other_words else None


def map_names_to_splits(names: Collection[str]) -> dict[str, str]:
    """`names` are the keys of `SPLIT_NAMES` in one data set. Beside `test`, `eval` is `val`."""
    splits = {name: SPLIT_NAMES[name] for name in names if name not in EVALUATION_NAMES}
    is_validation = "test" in splits.values() and "val" not in splits.values()
    return dict.fromkeys(names, "val" if is_validation else "test") | splits


def parse_split_name(text: str, where: str, splits: Mapping[str, str] = SPLIT_NAMES) -> str | None:
    """Returns None for a missing value. `splits` is the result of `map_names_to_splits`."""
    if name := find_split_name(text):
        return splits[name]
    if (name := normalize_identifier(text)) and canonicalize_identifier(name):
        shown = f"the split {name!r}" if name.isalnum() and len(name) < 20 else "an unknown split"
        hint = suggest_name(name[:20], ["train", "val", "test"])
        raise UserError(f"{where} has {shown}. {hint} An empty --split_column= ignores the column.")
    return None


def parse_split_component(component: str) -> SplitComponent | None:
    text = unicodedata.normalize("NFKC", component)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|\b(?=[a-f]*\d)[\da-f]{8,}\b", " ", text).lower()
    text = re.sub(r"(train|val|test)(?=(set|data|images?)\b)", r"\1 ", text)
    words = [word for word in re.findall(r"[^\W\d_]+", text) if not GENERIC_WORD.fullmatch(word)]
    names = [word for word in words if word in SPLIT_NAMES]
    if len({SPLIT_NAMES[name] for name in names}) != 1:
        return None
    return SplitComponent(names[0], tuple(word for word in words if word not in SPLIT_NAMES))


def find_splits_in_paths(paths: Iterable[str]) -> dict[str, str | None]:
    """Maps each path to the split that it names, or returns {} if `paths` are no split layout.

    Only one depth counts, so `test/train/` is the class `train` of the test split.
    """
    components = {path: path.split("/") for path in paths}
    depth_count = max(map(len, components.values()), default=0)
    layouts = []
    for depth in range(depth_count):
        names = {path: "".join(parts[depth : depth + 1]) for path, parts in components.items()}
        splits = _find_splits_in_siblings(set(names.values()))
        layouts.append({path: splits[name] for path, name in names.items() if name in splits})
    layout = max(layouts, key=len, default={})
    return {path: layout.get(path) for path in components} if layout else {}


def _find_splits_in_siblings(names: set[str]) -> dict[str, str]:
    """`birds_train` and `birds_test` are splits; `Toy train` and `Driving test` are not."""
    parsed = {name: component for name in names if (component := parse_split_component(name))}
    split_by_name = map_names_to_splits({component.split_name for component in parsed.values()})
    splits_by_words = defaultdict(set)
    for split_name, other_words in parsed.values():
        splits_by_words[other_words].add(split_by_name[split_name])

    def is_split(split_name: str, other_words: tuple[str, ...]) -> bool:
        if len(splits_by_words[other_words]) > 1:
            return True
        return not other_words and split_name in UNAMBIGUOUS_SPLIT_NAMES

    splits = {name: split_by_name[parsed[name][0]] for name in parsed if is_split(*parsed[name])}
    other_count = len(names) - len(splits)
    if other_count > 1:  # Beside `boat/` and `car/`, `train/` is a class.
        splits = {name: split for name, split in splits.items() if split != "train"}
    found = set(splits.values())
    return splits if found != {"train"} and len(found) + other_count > 1 else {}
