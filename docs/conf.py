"""Settings for Sphinx."""

from importlib import metadata

project = "cigan_plugin"
release = metadata.version("cigan-plugin")

extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "py:obj"

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "alabaster"
html_theme_options = {"description": "Nonlinear causal discovery", "page_width": "1100px"}
html_show_copyright = False
