"""Stored runs become statistics, words and figures. `_parts.py` lists the parts of a report."""
