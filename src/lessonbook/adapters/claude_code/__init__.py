"""The Claude Code hook.

Each event starts a process, and opening a book takes longer than a prompt can wait. So `client`, which imports only the
standard library, sends the event to a resident `helper` process. There `events` takes it, `advice` answers it and
`sessions` records runs.
"""
