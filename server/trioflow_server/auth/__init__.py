"""Who is calling: access tokens, cookies, and the checks of a request's host and origin."""
