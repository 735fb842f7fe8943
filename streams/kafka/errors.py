"""Faults that waiting cannot mend."""


class KafkaSetupError(Exception):
    """The cluster, its topics or its permissions are not as tripcoil needs them."""


class NewerFormat(KafkaSetupError):
    """A later release of tripcoil wrote this record."""


class TopicLost(KafkaSetupError):
    def __init__(self, topic: str) -> None:
        advice = "Restore it, or restart to go on without the totals, overrides and record of writes that were lost"
        super().__init__(f"topic {topic} was deleted, emptied or resized, or the cluster was replaced. {advice}")


# By name, since the command line imports this module whether or not aiokafka is installed.
_CAUSES = {
    "SaslAuthenticationFailed": "Kafka did not accept the user name and password, or the token",
    "UnsupportedSaslMechanismError": "Kafka does not offer this TRIPCOIL_KAFKA_SASL_MECHANISM",
    "IllegalSaslStateError": "this Kafka listener takes no user name",
    "SSLCertVerificationError": "the broker's certificate is not trusted; see TRIPCOIL_KAFKA_CA_FILE",
    "TopicAuthorizationFailedError": "this Kafka user lacks a permission on a topic",
    "GroupAuthorizationFailedError": "this Kafka user may not join a consumer group",
    "TransactionalIdAuthorizationFailed": "this Kafka user lacks a permission on the processors' transactional ids",
    "ClusterAuthorizationFailedError": "this Kafka user may not write to any topic",
    "MessageSizeTooLargeError": "a topic's max.message.bytes is below Kafka's default",
    "InvalidSessionTimeoutError": "the brokers' group.min.session.timeout.ms is above Kafka's default",
    "ConsistencyError": "a changelog topic was deleted or emptied, or the cluster was replaced",
    "UnsupportedCodecError": "a topic is compressed in a way that this installation cannot read",
}


def raise_if_lasting(error: BaseException) -> None:
    """Returns if trying again may help."""
    if isinstance(error, KafkaSetupError):
        raise error
    if cause := _CAUSES.get(type(error).__name__):
        raise KafkaSetupError(f"{cause}: {error}") from None
