"""Progress bars, signal handling and background prefetching."""
