"""Maximise one problem or a batch, and diagnose the result. Knows only arrays and callables."""
