"""An Intel TDX guest that hands out raw quotes, with or without NVIDIA GPUs."""
