"""The host for fleets: the same stages on Apache Kafka, in three roles that scale on their own. `host` starts them.

collector   `writer` sends steps, and `lag` tells how far behind the processors are
processor   `processor` is the Faust app. Each `task` judges one partition, and commits it in a transaction
control     `materializer` reads three topics into a View, and `snapshots` bounds the topic of decisions
"""
