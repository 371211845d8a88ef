"""How an asset says that it is a PySyft dataset. A folder's upload never holds these names."""

# JSON with the dataset's `owner` and `name`.
DESCRIPTION = ".syft-dataset.json"
# The mock half's files. Only a rehearsal has it.
MOCK_HALF = ".syft-mock"
