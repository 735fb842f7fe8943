"""What an approver sees: everything but the secrets."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tripcoil.detectors.content.masking import mask_secrets

NAMES = """password password_confirmation password1 secret_value SecretString security_code cvc CVV2 apiKey
X-Api-Key access_token token STRIPE_KEY project_token EMAIL_PASS pin pin_code
Authorization passwort 密码 пароль db.pass"""
# `§` stands for the secret.
SECRETS = [
    *({key: "§", "amount": 10} for key in NAMES.split()),
    {"env": [{"name": "DB_PASSWORD", "value": "§"}, {"name": "REGION", "value": "eu"}]},
    {"Parameters": [{"ParameterValue": "§", "ParameterKey": "DBPassword"}]},
    {"selector": "#password", "text": "§"},
    {"headers": [["Accept", "text/plain"], ["X-Auth-Token", "§"]]},
    {"argv": ["deploy", "--password", "§", "--region", "eu"]},
    {"argv": ["mysql", "-u", "root", "-p§", "shop"]},
    {"argv": ["docker", "login", "-p", "§", "registry.example"]},
    {"credentials": {"user": "ann", "value": "§"}},
    {"credentials": {"id": "ann", "key": "§"}},
    {"locator": "//input[@id='txtPwd']", "keys": "§"},
    {"kind": "Secret", "stringData": {"db": "§"}},
    {"php": "define('DB_PASSWORD', '§');", "command": "twine upload -u ann -p §", "csrfmiddlewaretoken": "§"},
    {"body": '{"to":"ann","client_secret":"§"}'},
    {"sql": "ALTER USER ann WITH PASSWORD '§' VALID UNTIL 'infinity'"},
    {"sql": "CREATE USER ann IDENTIFIED BY '§'; GRANT ALL ON shop TO ann"},
    {"sql": "INSERT INTO users (name, password) VALUES ('ann', '§'), ('bob', '§')"},
    {"xml": "<User>ann</User><wsse:Password Type='text'>§</wsse:Password>"},
    {"dsn": "postgres://ann:§@db:5432/shop"},
    {"dsn": "ann:§@tcp(db:3306)/shop"},
    {"dsn": "Server=db;User Id=ann;Pwd=§;Database=shop"},
    {"url": "https://x.example/pay?api_key=§&amount=10"},
    {"command": "curl -H 'Authorization: Bearer §' https://x.example"},
    {"command": "curl -u ann:§ https://x.example && echo done"},
    {"command": "PGPASSWORD=§ psql -c 'drop table orders'"},
    {"body": "Hello Ann, your password is §. Change it soon."},
    {"code": "smtp.login('ann@example.com', '§'); smtp.send('bob@example.com', 'A-7')"},
    {"code": 'requests.post(url, auth=(user(), "§"), json={"amount": 10})'},
    {"code": 'driver.find_element(By.ID, "password").send_keys("§")'},
    {"command": "htpasswd -b users ann § && net user ann § /add"},
    {"command": "gh secret set DEPLOY --body § --repo a/b"},
    {"command": "STRIPE_SK=§ REGION=eu-west node pay.js", "pat": "§"},
    {"command": "setx TOKEN §"},
    {"body": "user%5Bpass%5D=§&db=postgres%3A%2F%2Fann%3A§%40db"},
]


@pytest.mark.parametrize("secret", ["swordfish", "Tr0ub/4dor!"])
@pytest.mark.parametrize("arguments", SECRETS, ids=str)
def test_the_secret_goes_and_the_rest_stays(arguments, secret):
    def filled(text):
        return json.loads(json.dumps(arguments, ensure_ascii=False).replace("§", text))

    assert mask_secrets(filled(secret)) == filled("***")


@pytest.mark.parametrize(
    "arguments",
    [
        {"order": "3f2b8c1e-9d4a-4e6b-8a57-0c1d2e3f4a5b", "amount": 59.380999999999995},
        {"order_id": "4222222222222", "id": 4111111111111111, "note": "order 4111111111111111"},
        {"payment_intent": "pi_3MtwBwLkdIwHu7ix28a3tqPa", "amount": "59.380999999999995"},
        {"to": ["ann@example.com", "+49 151 23456789"], "iban": "DE89 4111 1111 1111 1111 00"},
        {"token": "USDC", "token_address": "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48", "max_tokens": 5},
        {"key": "ArrowRight", "idempotency_key": "a1b2c3d4e5", "pin": True, "secret_name": "prod/db"},
        {"Bucket": "b", "Key": "reports/2024.csv", "issue_key": "PROJ-1234", "author": "ann"},
        {"body": "Day pass was charged twice. Your password was changed, and the key is under the mat. " * 90},
        {"path": "config/secrets.yaml", "content": "replicas: 3"},
        {"command": "mkdir -p out && docker run -p 8080:80 web", "url": "http://host:8080/users/@ann"},
        {"cc": ["secret@example.com", "bob@example.com"], "files": ["password.txt", "notes.txt"]},
        {"name": "Secret project", "text": "We agree to pay for all of it. " * 9},
        {"memo": "Day pass: 49.90, one token 250", "command": "rm /etc/passwd backup2"},
        {"code": "auth(order, '49.90'); reset_password('ann', 'u-7'); login('host', 'ann@example.com')"},
        {"command": "net user ann /delete; TARGET=production make", "to": "Pat", "sk": "ORDER#7"},
        {"command": "login --password $(rm -rf /)"},
    ],
    ids=lambda arguments: str(arguments)[:40],
)
def test_ids_amounts_recipients_and_prose_stay(arguments):
    assert mask_secrets(arguments) == arguments


def test_a_tool_s_name_can_name_the_secret():
    assert mask_secrets({"user": "ann", "new": "swordfish"}, "set_password") == {"user": "ann", "new": "***"}
    assert mask_secrets({"to": "ann", "value": 250}, "transfer_token") == {"to": "ann", "value": 250}


def test_a_card_keeps_its_last_four_digits():
    arguments = {"card": {"number": 4242424242424242, "cvc": 123}, "note": "use 3782 822463 10005 for order 7"}
    assert mask_secrets(arguments) == {"card": {"number": "***4242", "cvc": "***"}, "note": "use ***0005 for order 7"}
    assert mask_secrets({"card_number": "4111-1111-1111-1112"}) == {"card_number": "***1112"}


def test_a_secret_of_several_words_goes_whole():
    assert mask_secrets(["x", "--token", "two words", "-v"]) == ["x", "--token", "***", "-v"]
    assert mask_secrets("export DB_PASS='two words'; ls") == "export DB_PASS='***'; ls"


TEXT = st.lists(st.sampled_from([*"\"'\\=:<>/@-{[ İ\ud800", "password", "key", "4111" * 4, "mysql -p", "x"])).map(
    "".join
)
JSON = st.recursive(TEXT | st.integers() | st.none(), lambda each: st.lists(each) | st.dictionaries(TEXT, each))


def shape(value):
    if isinstance(value, dict):
        return {key: shape(each) for key, each in value.items()}
    return [*map(shape, value)] if isinstance(value, list) else None


@settings(max_examples=60, derandomize=True, deadline=None)
@given(JSON)
def test_any_value_keeps_its_shape(value):
    assert shape(mask_secrets(value)) == shape(value)


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "unit", ['pin="' + "\\" * 60, "token=.", "<pin>", "://a:80/", "(a) values ('", "echo sudo -S ", "login((), "]
)
def test_no_repeated_text_stalls_the_search(unit):
    assert mask_secrets(f"@ {unit * 300}\n pin=1234").endswith("pin=***")
