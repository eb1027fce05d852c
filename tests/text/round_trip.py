from tfcap.text.tokens import END
from tfcap.text.vocabulary import Vocabulary


def encode_and_decode(vocabulary, captions, settings, unit_ids=None):
    """Uses the vocabulary as a run reads it from its file."""
    vocabulary = Vocabulary("\n".join(vocabulary.words).splitlines())
    return vocabulary.decode_texts(
        [[*ids, END] for ids in vocabulary.encode(captions, settings, unit_ids)]
    )


def run_round_trip(captions, settings):
    return encode_and_decode(Vocabulary.build(captions, settings), captions, settings)
