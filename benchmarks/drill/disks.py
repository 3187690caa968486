"""Small disks that can be filled, which no process outside the drill sees."""

import ctypes
import errno
import os
import subprocess
import sys
import time
from contextlib import suppress

ROOMY = "size=400m,nr_inodes=200k"

_MS_REMOUNT, _MNT_DETACH = 32, 2
_INSIDE = "DRILL_HAS_ITS_OWN_MOUNTS"
_libc = ctypes.CDLL(None, use_errno=True)


def unshare_argv():
    """None where this user may make no mount namespace."""
    as_oneself = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    argv = ["unshare", "--mount", *as_oneself]
    with suppress(FileNotFoundError):
        if subprocess.run([*argv, "true"], capture_output=True).returncode == 0:
            return argv
    return None


def enter_mount_namespace():
    """Start this program again inside one, unless it is there already."""
    if os.environ.get(_INSIDE):
        return
    if not (argv := unshare_argv()):
        sys.exit("The drill needs unshare, and the right to make a mount namespace.")
    os.execvpe(argv[0], [*argv, sys.executable, *sys.orig_argv[1:]], {**os.environ, _INSIDE: "1"})


class Disk:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self._mount(0, f"{ROOMY},mode=700")

    def close(self):
        _libc.umount2(bytes(self.path), _MNT_DETACH)

    def keep_full(self, seconds, of):
        """Shrink it to what it holds `of`: data, inodes or both. What is freed goes too."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            usage = os.statvfs(self.path)
            # A size of 0 would mean no limit.
            data = f"size={max(1, usage.f_blocks - usage.f_bfree) * usage.f_frsize}"
            inodes = f"nr_inodes={usage.f_files - usage.f_ffree}"
            options = {"data": data, "inodes": inodes, "both": f"{data},{inodes}"}[of]
            try:
                self._mount(_MS_REMOUNT, options)
            except OSError as error:
                # Unless something was written since we looked.
                if error.errno != errno.EINVAL:
                    raise
            else:
                time.sleep(0.05)
        self._mount(_MS_REMOUNT, ROOMY)

    def _mount(self, flags, options):
        if _libc.mount(b"drill", bytes(self.path), b"tmpfs", flags, options.encode()):
            raise OSError(ctypes.get_errno(), f"cannot mount a tmpfs at {self.path}")
