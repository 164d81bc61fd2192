"""Decides which files and environment variables Codex may see.

Read `apply.py` first. It applies the policy, which is the settings for what Codex may read, to the
files on disk. The result is one `ReadAccess` value. `policy.py` reads the user's part of the
policy, and `project.py` the few settings that a project may add. `secrets.py` and `search.py` find
the credentials that are hidden by default.

Terms in this package:

- The project is the folder that Codex works in. The root is the top of its git checkout, or the
  project itself outside git.
- The caller is the agent or person who sends a request, and who can name further files and folders.
- A thread is one conversation with Codex, and a turn is one message with its answer. A thread is
  loaded when a Codex process starts or resumes it.
- Commands are the shell commands that Codex runs in its sandbox. The user's test command is
  separate: this server runs it during a review, on a throw-away copy of the project.
- The scope is how much of the disk Codex can read. See `Scope` in `policy.py`.
- A hidden path is one that Codex cannot read, even inside the scope.
- A profile is Codex's table of paths for its sandbox. A grant in it makes a path readable, and a
  denial hides one.
"""
