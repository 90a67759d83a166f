"""The files that a task source stands for. A source is a file, a folder of shards or a glob."""

import glob
import logging
import os
import re
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.tasks.formats.rows import is_task_file

logger = logging.getLogger(__name__)

_HUB_METADATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "metadata.json"}
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test)(?:ing|id|idation)?(?![a-z])")
_SHARD_NUMBER = re.compile(r"[-_.]?\d+[-_]of[-_]\d+")


def source_files(source: Path) -> list[Path]:
    """List the source's files, in the order of their names. A folder or a glob with none is a UserError."""
    if os.path.isdir(source):
        return _files_in(source)
    if not _is_glob(source):
        return [source]
    base, pattern = _split_glob(source)
    matches = glob.glob(pattern, root_dir=base, recursive=True)
    files = sorted(base / match for match in matches if _is_shard(base / match))
    if not files:
        raise UserError(f"No task file matches {source}.")
    return files


def check_destination(out: Path, source: Path) -> None:
    """Refuse an output that is a folder, is a file of the source, or would be read as one the next time."""
    if out.is_dir():
        raise UserError(f"Cannot write {out}: it is a folder.")
    if any(out.resolve() == path.resolve() for path in source_files(source)):
        raise UserError(f"The output {out} would replace the input. Choose another name.")
    would_be_read = os.path.isdir(source) and out.resolve().parent == source.resolve()
    if _is_glob(source):
        base, pattern = _split_glob(source)
        name = Path(os.path.relpath(out.resolve(), base.resolve()))
        is_as_deep = "**" in pattern or len(name.parts) == len(Path(pattern).parts)
        would_be_read = ".." not in name.parts and is_as_deep and name.match(pattern.replace("**/", ""))
    if would_be_read:
        raise UserError(f"The output {out} would become one of the shards of {source}. Put it in another folder.")


def are_siblings(first: Path, second: Path) -> bool:
    """Whether two files are named like parts of one data set: alike but for their numbers and splits."""
    stems = [path.stem.lower() for path in (first, second)]
    patterns = {re.sub(r"\d+", "0", _SPLIT.sub("train", stem)) for stem in stems}
    is_alike = len(patterns) == 1 or all(map(_SHARD_NUMBER.search, stems))
    return is_alike and first.suffix == second.suffix and first.resolve().parent == second.resolve().parent


def data_set_name(path: Path, source: Path) -> str:
    """Name the data set after its file, so that all the shards of a folder or a glob have one name."""
    stem = Path(path.stem).stem if path.suffix.lower() in (".gz", ".zst") else path.stem
    return printable(stem if path == source else _SHARD_NUMBER.sub("", stem) or stem)


def printable(name: str) -> str:
    """Make a file's name valid text, even if its bytes are not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def _is_glob(source: Path) -> bool:
    return not os.path.lexists(source) and bool(re.search(r"[*?\[]", str(source)))


def _split_glob(source: Path) -> tuple[Path, str]:
    """Split off the folders that exist. They are taken literally, since their names may have brackets."""
    base = next(folder for folder in source.parents if os.path.isdir(folder))
    return base, str(source.relative_to(base))


def _is_shard(path: Path) -> bool:
    return is_task_file(path) and path.name not in _HUB_METADATA and not path.is_dir()


def _files_in(folder: Path) -> list[Path]:
    if (folder / "run.tasks.jsonl").exists():
        raise UserError(f"{folder} is a results folder. Name a task file, or a folder of shards.")
    if (folder / "Data").is_dir() and (folder / "Books").is_dir():
        return _novelqa_files(folder / "Data")
    if folder.name == "Data" and (folder.parent / "Books").is_dir():
        return _novelqa_files(folder)
    names = [Path(name) for name in glob.glob("**/[!_~]*", root_dir=folder, recursive=True)]
    names = sorted(name for name in names if _is_shard(folder / name))
    # Subfolders count only where the folder itself has no task file, as in a download from a hub.
    names = [name for name in names if len(name.parts) == 1] or names
    if not names:
        raise UserError(f"The folder {folder} has no task file.")
    splits = sorted({split for name in names for split in _SPLIT.findall(str(name).lower())[:1]})
    if len(splits) > 1:
        raise UserError(
            f"The folder {folder} holds several splits: {', '.join(splits)}. "
            f"Choose one with a glob in quotes, such as '{folder}/**/*{splits[0]}*'."
        )
    return [folder / name for name in names]


def _novelqa_files(data: Path) -> list[Path]:
    files = []
    for book_set in sorted(data.glob("*/")):
        if (data.parent / "Books" / book_set.name).is_dir():
            files += sorted(book_set.glob("[!.]*.json"))
        else:
            logger.warning("%s is left out, since Books has no folder of that name.", book_set)
    if not files:
        raise UserError(f"{data} has no questions on the books in {data.parent / 'Books'}.")
    return files
