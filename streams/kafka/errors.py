"""Faults that waiting cannot mend."""


class KafkaSetupError(Exception):
    """The cluster, its topics or its permissions are not as tripcoil needs them."""


class NewerFormat(KafkaSetupError):
    """A later release of tripcoil wrote this record."""


# By name, since the command line imports this module whether or not aiokafka is installed.
_CAUSES = {
    "SaslAuthenticationFailed": "Kafka did not accept the user name and password",
    "UnsupportedSaslMechanismError": "Kafka does not offer this TRIPCOIL_KAFKA_SASL_MECHANISM",
    "IllegalSaslStateError": "this Kafka listener takes no user name",
    "SSLCertVerificationError": "the broker's certificate is not trusted; see TRIPCOIL_KAFKA_CA_FILE",
    "TopicAuthorizationFailedError": "this Kafka user lacks a permission on a topic",
    "GroupAuthorizationFailedError": "this Kafka user may not join a consumer group",
    "ClusterAuthorizationFailedError": "this Kafka user may not write to any topic",
    "MessageSizeTooLargeError": "a topic's max.message.bytes is below Kafka's default",
    "InvalidSessionTimeoutError": "the brokers' group.min.session.timeout.ms is above Kafka's default",
    "UnsupportedCodecError": "a topic is compressed in a way that this installation cannot read",
}


def refusal(error: BaseException) -> KafkaSetupError | None:
    """None if trying again may help."""
    if isinstance(error, KafkaSetupError):
        return error
    cause = _CAUSES.get(type(error).__name__)
    return KafkaSetupError(f"{cause}: {error}") if cause else None
