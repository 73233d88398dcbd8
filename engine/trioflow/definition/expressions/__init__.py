"""Conditions and templates: Jinja, in a sandbox that bounds time and size.

`compiling` is the entry point. A bare path such as `{{ order.total }}` is read without Jinja, for speed.
"""
