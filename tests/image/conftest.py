from tests.image.container import PREPARED

# These need a built image, root and runc. `make test-image` prepares and runs them.
collect_ignore_glob = [] if PREPARED else ["test_*.py"]
