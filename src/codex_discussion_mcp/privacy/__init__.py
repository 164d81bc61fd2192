"""What Codex may see: the policy and the disk go in, and one `ReadAccess` value comes out.

Read `apply.py` first. `policy.py` has what the user says, `project.py` the little that a project
may say, and `secrets.py` and `search.py` what is hidden with no set-up.
"""
