"""The host for fleets: the same stages on Apache Kafka, in three roles that scale on their own. `host` starts them.

collector   `admission` holds back what processors cannot take, and `publisher` sends the rest
processor   `faust_worker` fetches, `processor` runs a `round` and checkpoints, and a `shard` is one partition:
            its `states`, its `clock`, and when it is behind its `fair_queue` and word of `overload`
control     `mirror` follows three topics into a View, and `snapshots` bounds the one of decisions

All of them write a `parcel` of records in these `formats`, through one `writer`, to these `topics`.
"""
