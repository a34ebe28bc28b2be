"""The layers of nets as kernel calls, whatever file they came from."""
