import base64
import subprocess
import sys

import pytest

from tripcoil.kafka_connection import KafkaConnection, KafkaSettingsError


def connection(url="broker", **settings):
    return KafkaConnection.from_url(url, {f"TRIPCOIL_KAFKA_{name}": str(value) for name, value in settings.items()})


@pytest.mark.parametrize("url", ["kafka://a:1,b:9092,[::1]:3", "a:1, b, [::1]:3", "kafka://a:1,b,[::1]:3/"])
def test_addresses(url):
    assert connection(url).servers == ("a:1", "b:9092", "[::1]:3")


def test_defaults_are_the_contracts():
    assert connection().topic("control") == "tripcoil.control"
    assert connection().client_options()["security_protocol"] == "PLAINTEXT"


def test_groups_follow_the_topic_prefix_so_that_two_installations_never_share_one():
    assert connection(TOPIC_PREFIX="staging.").group("processors") == "staging.processors"
    assert connection(TOPIC_PREFIX="staging.", GROUP_PREFIX="g-").group("processors") == "g-processors"


@pytest.mark.parametrize("saved", [b"s3 cret", b"s3 cret \n", b"s3 cret\r\n", b"\xef\xbb\xbfs3 cret\r\n\r\n"])
def test_a_password_file_as_editors_save_it(tmp_path, saved):
    (tmp_path / "password").write_bytes(saved)
    made = connection(USERNAME="ops", PASSWORD_FILE=tmp_path / "password", TLS="True")
    assert made.client_options()["sasl_plain_password"] == "s3 cret"
    assert made.client_options()["security_protocol"] == "SASL_SSL"
    assert "cret" not in repr(made)


@pytest.mark.parametrize(
    ("url", "settings", "cause"),
    [
        ("http://broker:9092", {}, "is not a Kafka address"),
        ("broker:70000", {}, "is not a Kafka address"),
        ("", {}, "is not a Kafka address"),
        ("kafka://ops:s3cret@broker", {}, "takes no credentials"),
        ("broker", {"USERNAME": "ops"}, "needs both"),
        ("broker", {"PASSWORD": "s3cret", "PASSWORD_FILE": "x"}, "not both"),
        ("broker", {"PASSWORD_FILE": "absent"}, "PASSWORD_FILE: cannot read absent: No such file"),
        ("broker", {"SASL_MECHANISM": "GSSAPI"}, "must be one of SCRAM"),
        ("broker", {"CA_FILE": __file__}, "CA_FILE: cannot load"),
        ("broker", {"CERT_FILE": __file__}, "cannot load the client certificate"),
        ("broker", {"KEY_FILE": "key"}, "needs TRIPCOIL_KAFKA_CERT_FILE"),
        ("broker", {"TLS": "maybe"}, "true or false"),
        ("broker", {"PARTITIONS": "0"}, "from 1 to 999"),
        ("broker", {"MAX_BACKLOG": "100,000"}, "from 1 to 999999999"),
        ("broker", {"TOPIC_CONFIG": "segment.ms: 5"}, "takes NAME=VALUE or TOPIC:NAME=VALUE"),
        ("broker", {"SASL_MECHANISM": "oauthbearer", "PASSWORD": "s3cret"}, "OAUTHBEARER needs either"),
        ("broker", {"OAUTH_TOKEN_URL": "https://example.com", "USERNAME": "ops"}, "OAUTHBEARER needs either"),
        ("broker", {"OAUTH_TOKEN_FILE": "t", "OAUTH_EXTENSIONS": "s3cret"}, "takes NAME=VALUE"),
        ("broker", {"SASL_MECHANISM": "AWS_MSK_IAM"}, "needs TRIPCOIL_KAFKA_AWS_REGION"),
        ("broker", {"TOPIC_PREFIX": "a/b"}, "letters, digits"),
    ],
)
def test_bad_settings_are_named_and_no_secret_is_quoted(url, settings, cause):
    with pytest.raises(KafkaSettingsError, match=cause) as refusal:
        connection(url, **settings)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("between", [" ", ",", ", ", ";", "\n"])
def test_topic_settings_for_one_topic_outrank_those_for_all(between):
    made = connection(
        TOPIC_CONFIG=between.join(["history:a.b=1", "a.b=2", "cleanup.policy=compact,delete", "c.d=", ""])
    )
    assert made.settings_of("history") == {"a.b": "1", "cleanup.policy": "compact,delete", "c.d": ""}
    assert made.settings_of("control")["a.b"] == "2"


@pytest.mark.parametrize("host", ["b-1.x.y.c2.kafka.eu-west-1", "boot-x.c1.kafka-serverless.eu-west-1"])
async def test_msk_iam_turns_tls_on_and_signs_for_the_region_in_the_brokers_name(host, fake_aws):
    options = connection(f"{host}.amazonaws.com:9098", SASL_MECHANISM="aws_msk_iam").client_options()
    assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    signed = base64.urlsafe_b64decode(await options["sasl_oauth_token_provider"].token() + "==")
    assert b"eu-west-1%2Fkafka-cluster" in signed


def test_what_a_plain_install_imports_needs_no_kafka_library():
    code = "import sys, tripcoil.kafka_connection, tripcoil.streams.kafka.errors; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"aiokafka", "faust"} & set(loaded)
