"""A folder that loses power or fills up under the processes that get its `env`. `disk.c` is their side of it."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

# The store is SQLite's files, or a commit on its way to etcd. The files are all others, and the folders.
Part = Literal["store", "files"]
# Each file's contents by its relative path, and None for a folder, which comes before what it holds.
Tree = dict[Path, bytes | None]


class Step(NamedTuple):
    part: str
    action: str
    detail: str


class Entry(NamedTuple):
    inode: int
    is_folder: bool
    name: str


def build(folder: Path) -> Path:
    """Compiles the library into `folder`."""
    library = folder / "disk.so"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-o", library, source], check=True)
    return library


class Disk:
    def __init__(self, library: Path, folder: Path) -> None:
        self.root = folder.resolve() / "disk"
        self._state = folder.resolve() / "disk-state"
        self.env = {"LD_PRELOAD": str(library), "DISK_ROOT": str(self.root), "DISK_STATE": str(self._state)}
        self.load({})

    def load(self, tree: Tree) -> None:
        """Starts afresh with `tree`, all of it durable. No process may be using the disk."""
        for folder in (self.root, self._state):
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
        (self._state / "synced").mkdir()
        (self._state / "steps").touch()
        self._loaded_contents: dict[int, bytes] = {}
        folders = [self.root]
        for name, contents in tree.items():
            path = self.root / name
            if contents is None:
                path.mkdir()
                folders.append(path)
            else:
                path.write_bytes(contents)
                self._loaded_contents[path.stat().st_ino] = contents
        self._loaded_entries = {folder.stat().st_ino: _entries(folder) for folder in folders}

    def crash_at(self, part: Part, number: int) -> None:
        """Halts all work on the disk just before that step of `part`, counted from 1. The caller then kills."""
        draft = self._state / "countdown"
        draft.write_bytes(bytes(number - 1))
        draft.rename(self._state / f"countdown-{part}")

    def crash(self) -> Step | None:
        """The step at which work has halted, if it has."""
        if not (self._state / "crashed").exists():
            return None
        return Step(*(self._state / "steps").read_text().splitlines()[-1].split(" ", 2))

    def ignore(self, part: Part, action: Literal["sync", "sync-folder"]) -> None:
        (self._state / f"ignore-{part}-{action}").touch()

    @contextmanager
    def full(self, *parts: Part, under: str = "") -> Iterator[None]:
        """For the length of the block, `parts` have no room in the disk's folder `under`."""
        flags = [self._state / f"full-{part}" for part in parts]
        for flag in flags:
            flag.symlink_to(self.root / under)
        try:
            yield
        finally:
            for flag in flags:
                flag.unlink()

    def as_left(self) -> Tree:
        """What a kill leaves: everything that was written."""
        return {path.relative_to(self.root): None if path.is_dir() else path.read_bytes() for path in self._paths()}

    def after_power_cut(self) -> Tree:
        """Each folder's names and each file's contents, as of its own last sync."""
        return dict(self._durable(self.root.stat().st_ino, Path()))

    def after_power_cut_with_names(self) -> Tree:
        """Every name, but only synced contents, as on a file system that journals nothing but its metadata."""
        return {
            path.relative_to(self.root): None if path.is_dir() else self._durable_contents(path.stat().st_ino)
            for path in self._paths()
        }

    def _paths(self) -> list[Path]:
        return sorted(self.root.rglob("*"))

    def _durable(self, folder: int, path: Path) -> Iterator[tuple[Path, bytes | None]]:
        for inode, is_folder, name in self._durable_entries(folder):
            if is_folder:
                yield path / name, None
                yield from self._durable(inode, path / name)
            else:
                yield path / name, self._durable_contents(inode)

    def _durable_contents(self, inode: int) -> bytes:
        synced = self._state / "synced" / str(inode)
        return synced.read_bytes() if synced.exists() else self._loaded_contents.get(inode, b"")

    def _durable_entries(self, inode: int) -> list[Entry]:
        synced = self._state / "synced" / str(inode)
        if not synced.exists():
            return self._loaded_entries.get(inode, [])
        lines = (line.split(" ", 2) for line in synced.read_text().splitlines())
        return [Entry(int(number), kind == "folder", name) for number, kind, name in lines]


def _entries(folder: Path) -> list[Entry]:
    return [Entry(path.stat().st_ino, path.is_dir(), path.name) for path in folder.iterdir()]
