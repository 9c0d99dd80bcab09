"""The process that runs pack code. It imports the pack once, and forks a child for each session.

It imports only the standard library and itself, under a private name: a pack may well have a `store.py` or
`rules.py`. Every module that it loads makes every fork slower.

The client passes a socket for each session over the control socket. On it, a request is one line with a
list of operations, and each line that comes back starts with a tag:

    =  the reply to an operation        +  something outside the pack that its code looked at
    !  a fault, which ends the session  $  the child's wait status
"""
