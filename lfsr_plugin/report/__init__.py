"""Rendering the results of a comparison as tables, figures and a web page."""
