import subprocess

from tests.support.parts import program


def self_signed(folder, name):
    """The paths of a certificate for 127.0.0.1 and of its key. NAME.pem holds both, as Kafka wants them."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [program("openssl", "install OpenSSL"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    (folder / f"{name}.pem").write_text(key.read_text() + certificate.read_text())
    return certificate, key
