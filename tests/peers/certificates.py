"""Certificates for tests of TLS."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def certify(folder):
    """Writes an authority's certificate, and a certificate and key for loopback. Gives the three files."""
    authority, own = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, name = datetime.now(UTC), x509.Name.from_rfc4514_string

    def certificate(subject, key, extension):
        builder = x509.CertificateBuilder(
            name("CN=authority"),
            name(subject),
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(1),
            now + timedelta(1),
        )
        return (
            builder.add_extension(extension, False)
            .sign(authority, hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
        )

    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    files = {
        "ca.pem": certificate("CN=authority", authority, x509.BasicConstraints(True, None)),
        "cert.pem": certificate("CN=calve", own, loopback),
        "key.pem": own.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }
    for file, content in files.items():
        (folder / file).write_bytes(content)
    return [folder / file for file in files]
