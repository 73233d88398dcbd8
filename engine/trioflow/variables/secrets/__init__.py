"""Keeping passwords out of the store and out of sight.

A family's `Sealer` turns a plain value into its stored form, in which each password is encrypted by the
`Vault`, and into its shown form, in which each is masked. `tokens` is the stored form's syntax.
`spelling` and `search` find a password in a text.
"""
