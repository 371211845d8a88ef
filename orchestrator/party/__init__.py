"""One party's side of the seven steps. The owner and the evaluator share all of it."""

import os

# gRPC would print its own account of failures that we report. It reads this when first imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
