"""`cgics ui`: a local web application over a result folder. The records and the job are `batch`'s."""
