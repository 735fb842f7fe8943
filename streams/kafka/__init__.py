"""The host for fleets: the same stages on Apache Kafka, in three roles that scale on their own. `host` starts them.

collector   `backpressure` refuses what the processors cannot take, and `publisher` sends the rest
processor   `faust_worker` fetches, and `processor` runs a `poll_cycle` and checkpoints. A `task` is one partition,
            with its `temp_store` and `clock`. When it is behind, it uses its `fair_queue` and reports `overload`
control     `materializer` reads three topics into a View, and `snapshots` bounds the topic of decisions

All of them write a `produce_batch` of records in these `formats`, through one `writer`, to these `topics`.
"""
