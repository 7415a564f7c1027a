"""The values that the reporting options take, default first. Cheap to import, for `--help`."""

TESTS = ("paired", "rank-sum", "both")
CORRECTIONS = ("holm", "none")
REPORT_FORMATS = ("text", "markdown", "html", "latex", "csv", "json")
FIGURE_FORMATS = ("pdf", "svg", "png")
LISTING_FORMATS = ("text", "csv", "json")
EXPORT_FORMATS = ("python", "r", "excel", "sql", "html")
RUN_FORMATS = ("text", "latex", "json", "csv", *EXPORT_FORMATS)
