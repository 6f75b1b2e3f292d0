"""The work of each rule, as plain functions of paths. A job imports only the one that it runs."""
