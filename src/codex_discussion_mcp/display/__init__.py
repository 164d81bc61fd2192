"""What a person sees on a terminal, drawn with `rich`. Nothing else imports that library.

It is imported only once the output is known to be a terminal. A model's text always goes in as
`Text` or through `markdown`, so it is never taken for markup. Read `basics.py` first.
"""
