"""Requests to replies: the session, the reply store, costs and the backends."""
