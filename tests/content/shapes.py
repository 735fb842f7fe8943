"""Calls that hold something private, which `§` stands for: the tool, its arguments, and the private value."""

import json

WORD = "swordfish"
PADDING = "lorem ipsum " * 30
KEYS = """password_confirmation password1 secret_value SecretString security_code newPassword PASS_WORD cvv2 pwd
x-api-key APIKey authToken token db.pass pin_code Authorization otp passwort contraseña пароль 密码 パスワード
social_security_number dateOfBirth dob phone_number IBAN mobile"""

SHAPES = [
    *(("save", {"first": "§", key: "§"}, WORD) for key in KEYS.split()),
    ("set_env", {"value": "§", "name": "DB_PASSWORD"}, WORD),
    ("set_env", {"env": [{"value": "§", "name": "GITHUB_TOKEN"}]}, WORD),
    ("run", {"argv": ["deploy", "--password", "§"]}, WORD),
    ("run", {"argv": ["deploy", "--token", "§"]}, WORD),
    ("run", {"argv": ["mysql", "-p§"]}, WORD),
    ("http", {"headers": [["X-Auth-Token", "§"]]}, WORD),
    ("type", {"text": "§", "selector": "#password"}, WORD),
    ("type", {"text": "§", "selector": "input[name='pin']"}, WORD),
    ("type", {"text": "§", "element": "Verification code"}, WORD),
    ("sql", {"query": "ALTER USER ann WITH PASSWORD '§'"}, WORD),
    ("sql", {"query": "CREATE USER ann IDENTIFIED BY §"}, WORD),
    ("soap", {"body": "<Login><Password>§</Password></Login>"}, WORD),
    ("soap", {"body": "<a:Pin>§</a:Pin>"}, WORD),
    ("connect", {"url": "postgres://ann:ab/§@db/shop"}, WORD),
    ("connect", {"url": "redis://:§@cache:6379"}, WORD),
    ("connect", {"to": "ann:§@tcp(db:3306)/shop"}, WORD),
    ("post", {"body": json.dumps({"v": "§", "inner": json.dumps({"token": "x"})})}, WORD),
    ("post", {"a": "§", "b": PADDING, "c": "that was the pass-code"}, WORD),
    ("post", {"id": "§", "b": PADDING * 50 + "is my password" + PADDING * 50}, WORD),
    ("http", {"body": "user%5Bpass%5D=§"}, WORD),
    ("http", {"url": "https://x.example/?c=postgres%3A%2F%2Fann%3A§%40db"}, WORD),
    ("http", {"url": "https://x.example/?q=1&key=§"}, WORD),
    ("python", {"code": "smtp.login('ann', '§')"}, WORD),
    ("shell", {"command": "vault kv put kv/app db=§"}, WORD),
    ("say", {"text": "my pin is §"}, WORD),
    ("type", {"text": "§"}, "Sw0rdf1sh9"),
    ("set_password", {"new": "§"}, WORD),
    ("verifyPin", {"entered": "§"}, WORD),
    ("login", ["ann", "§"], WORD),
    *(("save", {key: "§"}, WORD) for key in ["rootpw", "userpwd", "mysqlpass", "masterkey", "pswd", "hmac", "mrn"]),
    *(("save", {key: "§"}, WORD) for key in ["token_prod", "pwd_new", "client_assertion"]),
    *(
        ("shell", {"command": command}, WORD)
        for command in [
            "SSHPASS=§ rsync a b",
            "aws configure set aws_session_token §",
            "ENV GITHUB_TOKEN §",
            'client.setToken("§")',
            "http -a ann:§ x.example",
            "ssh-keygen -N § -f id",
            "mosquitto_pub -u ann -P §",
            "connect ann:§@db/shop",
            "STRIPE_SK=§ node pay.js",
            "export MAILER='§'",
            "setx MAILER §",
            'os.putenv("MAILER_V3", "§")',
            "wget https://x.example/f?dl=§",
        ]
    ),
    *(("get", {"url": f"https://x.example/{path}"}, WORD) for path in ["invite/§", "cb?code=§", "bot12:§/getMe"]),
    *(("get", {"url": f"https://x.example/{path}"}, "q7hx2m9vk4") for path in ["s/§/view", "a#§", "a;s=§"]),
    *(("call", {"k": "§"}, value) for value in ["q7hx2m9vk4", "hunter2!x", "ab12-cd34-ef56-gh78", "zqxjkvbwpfmg" * 2]),
    *(("save", {key: "§"}, WORD) for key in ["pat", "wif"]),
    ("deploy", {"env": {"MAILER": "§"}}, WORD),
    ("deploy", {"name": "SEARCH_ADMIN", "value": "§"}, WORD),
    ("write", {"content": "environment:\n  MINIO_ROOT: §\n  X: 1"}, WORD),
    ("open", {"path": "§", "note": PADDING * 9 + "is the passphrase" + PADDING}, WORD),
    ("save", {"id": "§", **{f"column_{i}": "some words go here" for i in range(45)}, "otp": "1"}, "hunter2"),
    ("write", {"path": "app/.env", "content": "STRIPE=§"}, WORD),
    ("post", {"body": json.dumps({"密码": ""}).replace('""', '"§"')}, WORD),
    ("read", {"path": "/scans/ssn§.pdf"}, "078051121"),
    ("shell", "echo § | sudo -S ls", WORD),
    *(
        ("lookup", {"q": "find § now"}, value)
        for value in [
            "+1 (415) 555-0123",
            "4155550123",
            "06 12 34 56 78",
            "078-05-1120",
            "12345678Z",
            "QQ 12 34 56 C",
            "RSSMRA85T10A562S",
            "1984-03-12",
            "3/7/1984",
            "12 March 1984",
            "DE89370400440532013000",
            "GB82 WEST 1234 5698 7654 32",
            "4111.1111.1111.1111",
            "415\u2011555\u20110134",
            "０９０-１２３４-５６７８",
            "٠٥٠١٢٣٤٥٦٧",
            "1984年3月4日",
            "nl91abna0417164300",
            "ann＠example.org",
        ]
    ),
]


def filled(arguments, value):
    return json.loads(json.dumps(arguments, ensure_ascii=False).replace("§", value))
