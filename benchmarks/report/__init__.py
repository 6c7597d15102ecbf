"""Turns results into verdicts, tables and a chart."""
