"""Google Cloud Confidential Space, with tokens from Google or from Intel Trust Authority."""
