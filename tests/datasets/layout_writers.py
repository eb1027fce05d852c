"""Writes the same examples in each supported layout, as the tool that produces it would."""

import base64
import io
import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
from PIL import Image

from tests.datasets.tables import write_table

PROMPT = "<image>\nWhat does this show?"
LAYOUT_WRITERS = {}


def register_layout(write_layout):
    """`write_layout(directory, captions)` gets captions by stem. It may return the `data`."""
    LAYOUT_WRITERS[write_layout.__name__.removeprefix("write_")] = write_layout
    return write_layout


def encode_png(number):
    """Each `number` below 65,536 gives different bytes."""
    content = io.BytesIO()
    Image.frombytes("L", (2, 1), number.to_bytes(2)).save(content, "PNG")
    return content.getvalue()


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_json(path, document):
    if path.suffix == ".jsonl":
        return write_lines(path, (json.dumps(item, ensure_ascii=False) for item in document))
    return write_file(path, json.dumps(document, ensure_ascii=False, indent=1) + "\n")


def write_lines(path, lines):
    return write_file(path, "".join(f"{line}\n" for line in lines))


def write_tar(path, content_by_name, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in content_by_name.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def write_pngs(directory, captions, template="images/{stem}.png"):
    """Returns each image's number, relative path and caption. Image n holds `encode_png(n)`."""
    examples = []
    for number, (stem, caption) in enumerate(captions.items()):
        name = template.format(stem=stem, number=number)
        write_file(directory / name, encode_png(number))
        examples.append((number, name, caption))
    return examples


def register_json_layout(name, build_document, template="images/{stem}.png", file="data.json"):
    def write_layout(directory, captions):
        write_json(directory / file, build_document(write_pngs(directory, captions, template)))

    LAYOUT_WRITERS[name] = write_layout


def register_record_layout(name, build_record, template="images/{stem}.png", file="data.json"):
    def build_document(examples):
        return [build_record(*example) for example in examples]

    register_json_layout(name, build_document, template, file)


def build_messages(prompt, reply, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, pair, strict=True)) for pair in zip(roles, (prompt, reply), strict=True)]


def build_label_studio_task(number, image, caption):
    def annotate(text, **flags):
        return {"result": [{"from_name": "answer", "value": {"text": [text]}}], **flags}

    return {
        "id": number,
        "data": {"captioning": f"/data/upload/7/{number:08x}-{Path(image).name}", "text": "Old"},
        "annotations": [annotate(caption, was_cancelled=False)],
        "predictions": [annotate("A guess")],
    }


register_record_layout(
    "llava",
    lambda number, image, caption: {
        "id": number,
        "image": image,
        "conversations": build_messages(PROMPT, caption, ("from", "value"), ("human", "gpt")),
    },
)
register_record_layout(
    "qwen_vl",
    lambda number, image, caption: {
        "id": f"identity_{number}",
        "conversations": build_messages(
            f"Picture 1: <img>{image}</img>\nDescribe it.", caption, ("from", "value")
        ),
    },
)
register_record_layout(
    "chat_content_parts",
    lambda _, image, caption: {
        "messages": build_messages(
            [{"type": "image", "image": f"file:///old/{image}"}, {"type": "text", "text": "Say"}],
            [{"type": "text", "text": caption}],
        )
    },
    template="images/{number}.png",
    file="chat.jsonl",
)
register_record_layout(
    "chat_data_urls",
    lambda number, _, caption: {
        "messages": build_messages(
            [{"type": "image_url", "image_url": {"url": encode_data_url(number)}}], caption
        )
    },
    file="chat.jsonl",
)
register_record_layout("label_studio", build_label_studio_task)
register_record_layout(
    "visual_genome",
    lambda number, _, caption: {
        "id": number,
        "regions": [{"region_id": 9, "image_id": number, "phrase": caption, "x": 1}],
    },
    template="VG_100K/{number}.png",
    file="region_descriptions.json",
)
register_record_layout(
    "coco_ids",
    lambda number, _, caption: {"image_id": number, "caption": caption},
    template="COCO_val2014_{number:012}.png",
)
register_record_layout(
    "nested_objects",
    lambda _, image, caption: {"asset": {"file_name": image}, "labels": {"description": caption}},
)
register_record_layout("json_pairs", lambda _, image, caption: [image, caption])
register_json_layout(
    "album",
    lambda examples: [
        {"image": "cover.png", "photos": [{"file": i, "text": c} for _, i, c in examples]}
    ],
)
register_json_layout(
    "keyed_by_name", lambda examples: {"_comment": "Checked"} | {i: c for _, i, c in examples}
)
register_json_layout("keyed_by_stem", lambda examples: {Path(i).stem: [c] for _, i, c in examples})
register_json_layout(
    "keyed_by_id", lambda examples: {f"x{n}": {"file": i, "text": c} for n, i, c in examples}
)
register_json_layout(
    "keyed_by_split",
    lambda examples: {"train": [{"image_path": [i], "report": c} for _, i, c in examples]},
)
register_json_layout(
    "parallel_lists",
    lambda examples: {"images": [e[1] for e in examples], "captions": [e[2] for e in examples]},
)
register_json_layout(
    "pandas_columns",
    lambda examples: json.loads(pd.DataFrame(examples, columns=["n", "image", "text"]).to_json()),
)
register_json_layout(
    "coco",
    lambda examples: {
        "images": [{"id": n, "file_name": image} for n, image, _ in examples],
        "annotations": [{"image_id": n, "caption": caption} for n, _, caption in examples],
    },
)
register_json_layout(
    "karpathy",
    lambda examples: {
        "images": [{"filename": image, "sentences": [{"raw": c}]} for _, image, c in examples]
    },
)


def encode_data_url(number):
    return "data:image/png;base64," + base64.b64encode(encode_png(number)).decode()


@register_layout
def write_csv(directory, captions):
    write_table(
        directory / "photos.csv", ["n", "image", "caption"], write_pngs(directory, captions)
    )


@register_layout
def write_flickr(directory, captions):
    examples = write_pngs(directory, captions, "images/{number}.png")
    write_lines(directory / "Flickr8k.token.txt", (f"{n}.png#0\t{c}" for n, _, c in examples))


@register_layout
def write_roco(directory, captions):
    directory /= "data/train/radiology"
    examples = write_pngs(directory, captions, "images/ROCO_{number:05}.png")
    write_lines(directory / "captions.txt", (f"ROCO_{n:05}\t {c}" for n, _, c in examples))
    write_lines(directory / "keywords.txt", (f"ROCO_{n:05}\t\tlung\tct" for n, _, _ in examples))
    write_lines(directory / "licences.txt", (f"ROCO_{n:05},CC BY,Anon." for n, _, _ in examples))
    write_lines(directory / "dlinks.txt", (f"ROCO_{n:05}\twget -r x\tf" for n, _, _ in examples))
    write_lines(directory / "semtypes.txt", (f"ROCO_{n:05}\tT023" for n, _, _ in examples))


@register_layout
def write_roco_v2(directory, captions):
    examples = write_pngs(directory, captions, "train/ROCOv2_{number:06}.png")
    rows = [(Path(image).stem, caption) for _, image, caption in examples]
    write_table(directory / "train_captions.csv", ["ID", "Caption"], rows)
    write_table(directory / "train_concepts.csv", ["ID", "CUIs"], [(i, "C04") for i, _ in rows])


@register_layout
def write_text_sidecars(directory, captions):
    for _, image, caption in write_pngs(directory, captions):
        write_lines((directory / image).with_suffix(".txt"), [caption])


@register_layout
def write_json_sidecars(directory, captions):
    for _, image, caption in write_pngs(directory, captions):
        write_json(directory / f"{image}.json", {"file_name": "upload.png", "caption": caption})


@register_layout
def write_json_in_text_sidecars(directory, captions):
    for _, image, caption in write_pngs(directory, captions):
        write_json((directory / image).with_suffix(".txt"), {"caption": caption})


@register_layout
def write_parallel_directories(directory, captions):
    for number, _, caption in write_pngs(directory, captions, "images/{number}/front.png"):
        write_lines(directory / f"text/{number}/front.txt", [caption])
        write_lines(directory / f"labels/{number}/front.txt", ["2 0.5 0.5 0.1 0.1"])


@register_layout
def write_aligned_lines(directory, captions):
    examples = write_pngs(directory, captions)[::-1]
    write_lines(directory / "image_splits/train.txt", (Path(i).name for _, i, _ in examples))
    write_lines(directory / "raw/train.en", (caption for _, _, caption in examples))


def build_img2dataset_shards(directory, captions):
    """Writes each shard's table and statistics, and returns its members."""
    shards = {}
    for number, caption in enumerate(captions.values()):
        shard, key = f"{number // 2:05}", f"{number:09}"
        metadata = {"url": f"https://photos.invalid/p{number}.png", "caption": caption}
        shards.setdefault(shard, {}).update(
            {
                f"{key}.png": encode_png(number),
                f"{key}.txt": caption.encode(),
                f"{key}.json": json.dumps(metadata).encode(),
            }
        )
        write_table(directory / f"{shard}.parquet", list(metadata), [metadata.values()])
        write_json(directory / f"{shard}_stats.json", {"count": 2, "status_dict": {"success": 2}})
    return shards


@register_layout
def write_img2dataset(directory, captions):
    for shard, members in build_img2dataset_shards(directory, captions).items():
        for name, content in members.items():
            write_file(directory / shard / name, content)


@register_layout
def write_webdataset(directory, captions):
    for shard, members in build_img2dataset_shards(directory, captions).items():
        write_tar(directory / f"{shard}.tar", members)


@register_layout
def write_zip(directory, captions):
    write_csv(directory / "unzipped/holiday", captions)
    write_file(directory / "unzipped/__MACOSX/holiday/._photos.csv", b"\0\5")
    archive = shutil.make_archive(directory / "holiday", "zip", directory / "unzipped")
    shutil.rmtree(directory / "unzipped")
    return Path(archive)


@register_layout
def write_table_beside_zipped_images(directory, captions):
    write_csv(directory, captions)
    shutil.make_archive(directory / "images", "zip", directory, "images")
    shutil.rmtree(directory / "images")


@register_layout
def write_parquet_with_images(directory, captions):
    rows = [({"bytes": encode_png(n), "path": "0.png"}, c) for n, c in enumerate(captions.values())]
    write_table(directory / "data/train-00000-of-00002.parquet", ["image", "text"], rows[:1])
    rows = [(image["bytes"], build_messages(PROMPT, caption)) for image, caption in rows[1:]]
    write_table(directory / "data/train-00001-of-00002.parquet", ["jpg", "messages"], rows)


@register_layout
def write_dataframe(directory, captions):
    rows = [(directory / image, caption) for _, image, caption in write_pngs(directory, captions)]
    rows[0] = encode_png(0), rows[0][1]
    return pd.DataFrame(rows, columns=["image", "caption"])
