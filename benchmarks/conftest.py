import pytest

from traps import write


def fill(folder, files):
    for number in range(files):
        if number % 50 == 0:
            (inner := folder / f"part{number // 2500}/module{number // 50}").mkdir(parents=True)
        (inner / f"file{number}.py").write_text(f"value = {number}\n" * 200)


@pytest.fixture
def repository(user, git):
    def repository(name, files):
        fill(folder := user.root / name, files)
        write(folder / ".gitignore", "node_modules\n.env\n")
        write(folder / ".env", "hidden")
        for words in (["init", "-q"], ["add", "."], ["-c", "gc.auto=0", "commit", "-qm", "all"]):
            git("-C", folder, *words)
        return folder

    return repository
