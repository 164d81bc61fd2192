"""Creates a copy's files. It also runs as a program, so its imports must stay few."""

import marshal
import os
import stat
import sys


def create(path: bytes, mode: int, content: bytes) -> None:
    """A new file or link, with no more of `mode` than git keeps."""
    if stat.S_ISLNK(mode):
        os.symlink(content, path)
        return
    permissions = 0o755 if mode & stat.S_IXUSR else 0o644
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions)
    try:
        while content:
            content = content[os.write(file, content) :]
    finally:
        os.close(file)


def main(archive: str, root: str) -> None:
    """Stdin has each file's name, mode, offset and size."""
    source = os.open(archive, os.O_RDONLY)
    os.chdir(root)
    for name, mode, offset, size in marshal.loads(sys.stdin.buffer.read()):
        create(name, mode, os.pread(source, size, offset))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
