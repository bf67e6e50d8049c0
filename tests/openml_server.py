"""A loopback stub of OpenML's API for one dataset, with fault injection."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def format_xml_elements(**fields):
    return "".join(f"<oml:{key}>{value}</oml:{key}>" for key, value in fields.items())


def format_xml_document(root, body):
    return f'<oml:{root} xmlns:oml="http://openml.org/openml">{body}</oml:{root}>'.encode()


class OpenMLRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.fault == "timeout":
            server.shutdown_event.wait()
            return
        status, body = server.get_response(self.path)
        is_arff = self.path.endswith(".arff")
        sent_length = len(body) // 3 + 1
        match = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if match and server.fault == "truncated-resumable":
            status, body = 206, body[int(match[1]) :]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        is_truncated = is_arff and str(server.fault).startswith("truncated")
        self.wfile.write(body[:sent_length] if is_truncated else body)


class OpenMLServer(ThreadingHTTPServer):
    """Stub HTTP server for one dataset, whose file contents are `arff` and `parquet`.

    `fault` is one of timeout, 503, 503-html, api-504, 107-once, arff-404, truncated,
    truncated-resumable and bad-md5. `fields` overrides the description, `shape` gives the listed
    rows and columns, and `nominal_values` the listed values of each nominal column.
    """

    def __init__(self, arff, parquet=None, dataset_id=7, fault=None):
        super().__init__(("127.0.0.1", 0), OpenMLRequestHandler)
        self.arff, self.parquet, self.dataset_id, self.fault = arff, parquet, dataset_id, fault
        self.fields, self.shape, self.nominal_values = {}, None, {}
        self.requests, self.shutdown_event = [], threading.Event()
        self.root = f"http://127.0.0.1:{self.server_address[1]}"
        self.api = f"{self.root}/api/v1/xml"
        self.parquet_path = (
            f"/datasets/{dataset_id // 10000:04d}/{dataset_id:04d}/dataset_{dataset_id}.pq"
        )
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()

    def get_response(self, path):
        if self.fault == "503":
            return 503, b"Service Unavailable"
        if self.fault == "503-html":
            return 503, b"<html><body>Service Unavailable</body></html>"
        if self.fault == "api-504" and "/api/" in path:
            return 504, b"Gateway Timeout"
        if self.fault == "107-once" and len(self.requests) == 1:
            return 412, format_xml_document(
                "error", format_xml_elements(code=107, message="Overloaded")
            )
        if path.endswith(".arff"):
            return (404, b"Not Found") if self.fault == "arff-404" else (200, self.arff)
        if path.endswith(self.parquet_path):
            return (200, self.parquet) if self.parquet else (404, b"Not Found")
        if path.endswith(f"/data/{self.dataset_id}"):
            return 200, self.format_description()
        if "/qualities/" in path and self.shape:
            qualities = zip(("NumberOfInstances", "NumberOfFeatures"), self.shape, strict=True)
            items = [
                format_xml_elements(name=name, value=float(value)) for name, value in qualities
            ]
            body = "".join(format_xml_elements(quality=item) for item in items)
            return 200, format_xml_document("data_qualities", body)
        if "/features/" in path:
            items = [
                format_xml_elements(name=name)
                + "".join(format_xml_elements(nominal_value=v) for v in values)
                for name, values in self.nominal_values.items()
            ]
            body = "".join(format_xml_elements(feature=item) for item in items)
            return 200, format_xml_document("data_features", body)
        return 412, format_xml_document(
            "error", format_xml_elements(code=111, message="Unknown dataset")
        )

    def format_description(self):
        fields = {
            "id": self.dataset_id,
            "name": "generated",
            "url": f"{self.root}/data.arff",
            "md5_checksum": hashlib.md5(b"" if self.fault == "bad-md5" else self.arff).hexdigest(),
            "default_target_attribute": "class",
        }
        if self.parquet:
            fields["parquet_url"] = self.root + self.parquet_path
        return format_xml_document(
            "data_set_description", format_xml_elements(**fields | self.fields)
        )
