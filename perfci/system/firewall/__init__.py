"""A firewall for one process tree, which needs no privilege and no relay.

A seccomp filter passes the tree's `socket` calls to its supervisor, which makes each socket,
closes it to other hosts, and hands it over. Data then takes the kernel's usual path, so a request
is timed as it would be without perfci.

The supervisor imports this package, so it uses only the standard library.
"""
