"""The app's tabs: each has its layout beside its handlers."""
