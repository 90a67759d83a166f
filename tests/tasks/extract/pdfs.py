"""Small PDFs, written by hand so that the tests need no library for it."""

import hashlib

PICTURE = b"q 200 0 0 200 50 500 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI Q"


def lines(*texts):
    return b"BT /F1 12 Tf 14 TL 72 720 Td %b ET" % b" ".join(b"(%b) Tj T*" % text.encode("cp1252") for text in texts)


def pdf(*pages, locked=False):
    font = b"<< /Font << /F1 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >> >> >>"
    kids = b" ".join(b"%d 0 R" % (3 + 2 * place) for place in range(len(pages)))
    objects = [b"<< /Type /Catalog /Pages 2 0 R >>", b"<< /Type /Pages /Kids [%b] /Count %d >>" % (kids, len(pages))]
    for page in pages:
        box = b"/Type /Page /Parent 2 0 R /MediaBox [0 0 612 792]"
        objects.append(b"<< %b /Resources %b /Contents %d 0 R >>" % (box, font, len(objects) + 2))
        objects.append(b"<< /Length %d >>\nstream\n%b\nendstream" % (len(page), page))
    content, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, start=1):
        table += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    # The empty password does not give this hash.
    key = hashlib.sha256(b"secret").hexdigest().encode()
    lock = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%b> /U <%b> >> /ID [<00> <00>]" % (key, key)
    trailer = b"trailer\n<< /Size %d /Root 1 0 R %b >>" % (len(objects) + 1, lock if locked else b"")
    return b"%bxref\n0 %d\n%b%b\nstartxref\n%d\n%%%%EOF\n" % (content, len(objects) + 1, table, trailer, len(content))
