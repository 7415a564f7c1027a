"""The read-only web page of `gpq serve`."""
