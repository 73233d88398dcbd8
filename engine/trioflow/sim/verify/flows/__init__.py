"""`trioflow verify`: a verdict on a user's flow, from running the real core along every story.

A story is a list of `steps`. `choices` says which can come next, `search` tries them all, and a `watcher`
reads findings off the facts that each produces, with `second_effects` for what may pay twice unasked.
`futures` knows what each activity can still lead to. With that, `reduction` leaves out orders that cannot
matter and `keys` merges states that have the same future.
`replay` plays a story on the real engine, and `verdict` is the way in.

A new kind of event needs a step and its command in `steps`, an offer in `choices`, a delivery in `replay`,
and in `futures` whatever it shares with other branches.
"""
