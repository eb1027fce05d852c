"""Runs the two Java programs that pycocoevalcap ships: the PTB tokenizer and METEOR.

Its wrappers write into their package directory, misalign lines and hang after an error.
"""

import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from pycocoevalcap.meteor import meteor as meteor_module
from pycocoevalcap.tokenizer import ptbtokenizer

# METEOR cannot parse its output under a locale with a decimal comma.
JAVA = ["java", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
PTB_JAR = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
METEOR_JAR = Path(meteor_module.__file__).with_name(meteor_module.METEOR_JAR)


class JavaError(Exception):
    """Java is missing, or one of its programs failed or does not suit the text."""


def _run_java(arguments: Sequence[str], lines: Sequence[str]) -> list[str]:
    text = "".join(" ".join(line.split()) + "\n" for line in lines)
    try:
        process = subprocess.run([*JAVA, *arguments], input=text.encode(), capture_output=True)
    except OSError as error:
        raise JavaError("Java is not installed") from error
    if process.returncode:
        reason = (
            (process.stderr or process.stdout).decode(errors="replace").strip().partition("\n")[0]
        )
        raise JavaError(f"Java failed ({reason})")
    return process.stdout.decode().splitlines()


def tokenize_with_ptb(captions: Sequence[str]) -> list[str]:
    program = ["-cp", str(PTB_JAR), "edu.stanford.nlp.process.PTBTokenizer"]
    lines = _run_java([*program, "-preserveLines", "-lowerCase"], captions)
    if len(lines) != len(captions):
        raise JavaError(f"the PTB tokenizer gave {len(lines)} lines for {len(captions)} captions")
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS)
        for line in lines
    ]


def compute_meteor(
    references: dict[int, list[str]], captions: dict[int, list[str]], subsets: Iterable[np.ndarray]
) -> list[float]:
    """Returns the score of each subset of the images. It pools counts, and is not a mean."""
    command = [*JAVA, "-Xmx2G", "-jar", str(METEOR_JAR), "-", "-", "-stdio", "-l", "en", "-norm"]
    pipe = subprocess.PIPE
    try:
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        ) as process:
            lines = [
                _query_meteor(process, ["SCORE", *references[image], caption], line_count=1)
                for image, (caption,) in captions.items()
            ]
            counts = np.array([_parse_counts(line) for line in lines])
            pooled = (" ".join(map(str, counts[images].sum(axis=0))) for images in subsets)
            # EVAL prints a score for each line of counts, and then their aggregate.
            return [float(_query_meteor(process, ["EVAL", line], line_count=2)) for line in pooled]
    except (OSError, ValueError) as error:
        raise JavaError("METEOR's Java process failed; it needs up to 2 GB of memory") from error


def _parse_counts(line: str) -> list[float]:
    """As in METEOR's aggregation, a caption that matches completely adds no chunk."""
    length, reference_length, *middle, chunks, matches, reference_matches = map(float, line.split())
    is_exact = (matches, reference_matches, chunks) == (length, reference_length, 1)
    return [
        length,
        reference_length,
        *middle,
        0 if is_exact else chunks,
        matches,
        reference_matches,
    ]


def _query_meteor(process: subprocess.Popen, fields: Sequence[str], line_count: int) -> str:
    """Sends METEOR one line, and returns the last of the `line_count` lines of its response."""
    assert process.stdin and process.stdout
    process.stdin.write(" ||| ".join(field.replace("|", "") for field in fields).encode() + b"\n")
    process.stdin.flush()
    return [process.stdout.readline() for _ in range(line_count)][-1].decode().strip()
