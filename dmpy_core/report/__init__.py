"""The report: one page, made from the files of a results folder."""
