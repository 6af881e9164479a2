"""What a path names, and on which server.

| Form                 | Means                                                                                         |
|----------------------|-----------------------------------------------------------------------------------------------|
| /a/b                 | A path below the filesystem's own top                                                         |
| a/b                  | The same, if the filesystem was given a source. Otherwise `a` is a server, as a bucket is in s3fs |
| nfs://host:port/a/b  | A path on that server                                                                         |
| rdmafs://NAME/a/b    | A path below that named export                                                                |

A filesystem gives each file one name. With a source that is /a/b, or a whole URL for what lies outside.
Without one, a URL of the filesystem's own scheme loses that, and becomes host:port/a/b or NAME/a/b.
"""

from __future__ import annotations

import os
import posixpath
import re
import stat
import urllib.parse
from typing import Any

from fsspec.utils import stringify_path

from ._export import Export, decode, encode

SCHEME, NAMED_SCHEME = "nfs://", "rdmafs://"
# NAME: or NAME:relative/path. A slash after the colon makes it a host.
_NAMED_PATH = re.compile(r"([^/:\[]+):(?!/)(.*)", re.DOTALL)
_DEFAULT_PORT = "2049"
_PORT_OPTIONS = "port", "rdmaport", "mountport", "nlmport"
_ADDRESS_OPTIONS = "addr", "mounthost", "mountaddr", "remoteports"


def text_of(path: Any) -> str:
    text = stringify_path(path)
    if not isinstance(text, str):
        raise TypeError(f"{path!r} is not a path")
    return text


def tidy(path: str) -> str:
    """Drop what changes nothing. Unlike normpath it keeps "..", since link/.. is not the directory that holds link."""
    return "/" * path.startswith("/") + "/".join(part for part in path.split("/") if part not in ("", "."))


def scheme_of(text: str) -> str:
    return next((scheme for scheme in (SCHEME, NAMED_SCHEME) if text.startswith(scheme)), "")


def without_scheme(path: Any, own: str) -> str:
    """A URL of the other scheme stays one."""
    text = text_of(path)
    scheme = scheme_of(text)
    return scheme * (scheme != own) + tidy(text[len(scheme) :]) or "/"


def is_within(path: str, directory: str) -> bool:
    return (path + "/").startswith(directory.rstrip("/") + "/")


def anchor_of(name: str) -> str:
    """The start of a name that stands for a server. It is empty for a name with a leading slash."""
    scheme = scheme_of(name)
    return scheme + name[len(scheme) :].partition("/")[0]


def parent_of(name: str) -> str:
    return name if name == anchor_of(name) else posixpath.dirname(name)


def relative_path(path: str, directory: str) -> str:
    """Unlike relpath it keeps the path's own "..", which may follow a link."""
    parts, above = [part for part in path.split("/") if part], [part for part in directory.split("/") if part]
    shared = len(posixpath.commonprefix([parts, above]))
    return "/".join([".."] * (len(above) - shared) + parts[shared:]) or "."


def _split_source(source: str) -> tuple[str, str]:
    """Return host[:port], and the path on that server."""
    if url := re.fullmatch(r"nfs://([^/]+)(.*)", source, re.DOTALL):
        return url[1], urllib.parse.unquote(url[2])
    host, colon, path = source.partition(":/")
    if not host or not colon:
        raise ValueError(f"the source {source!r} is malformed: write NAME:, host:/path or nfs://host[:port]/path")
    return host, path


def _split_server(server: str) -> tuple[str, str]:
    """Return the host, and the port or nothing."""
    host, colon, port = server.lower().rpartition(":")
    return (host, port.lstrip("0")) if colon and "]" not in port else (server.lower(), "")


def _source_of(server: str) -> str:
    host, port = _split_server(server)
    return f"{SCHEME}{host}:{port}/" if port else f"{host}:/"


def _named_url(text: str) -> str | None:
    if text.startswith(NAMED_SCHEME):
        return without_scheme(text, SCHEME)
    named = _NAMED_PATH.fullmatch(text)
    return named and NAMED_SCHEME + tidy(f"{named[1]}/{named[2]}")


def _find_named(url: str, options: str, anchor: str) -> Export:
    """The helper reads NAME.conf. It may have been started with another environment, so it is told where ours are."""
    name, _, below = url.removeprefix(NAMED_SCHEME).partition("/")
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    (found,) = Export("", "").run([{"Op": "find-name", "Path": encode(name), "Other": encode(os.path.abspath(config)), "OtherOptions": options}])
    if "Errno" in found:
        # It is no OSError, which callers would take for an absent file.
        raise ValueError(found["Message"])
    server, top = _split_source(found["Source"])
    return Export(_source_of(server), found.get("Options", ""), tidy(f"/{top}/{below}").rstrip("/"), anchor)


class Paths:
    """The paths of one filesystem. host is the first part of the URL that it was made from, if it was."""

    def __init__(self, scheme: str, source: str | None, host: str | None, options: str) -> None:
        self._scheme, self._options = scheme, options
        self._relative_to_source = source is not None and host is None
        self._exports: dict[str, Export] = {}
        # The filesystem's own top is either at a named URL, or on a server.
        self._named_top = _named_url(source) if source is not None else NAMED_SCHEME + host if host and scheme == NAMED_SCHEME else None
        self._server, top = ("", "") if self._named_top else (host or "", "") if source is None else _split_source(source)
        self._top = tidy("/" + top).rstrip("/")
        if self._named_top:
            self._exports[""] = _find_named(self._named_top, options, "")
        elif self._server:
            self._exports[""] = Export(_source_of(self._server), options, self._top)
        # latest is the last name that was located.
        self.latest = "/"

    def name(self, path: Any) -> str:
        """It asks the server only about a path with ".." in it."""
        text = text_of(path)
        if not self._relative_to_source and not re.match(r"[^/]*:\d+(/|$)", text):  # That is a port.
            text = _named_url(text) or text
        name = without_scheme(text, self._scheme)
        if self._relative_to_source and not name.startswith("/"):
            name = self._name_of_url(self.url(name)) if scheme_of(text) else "/" + name
        return self._without_dots(name) if "/.." in name else name

    def url(self, name: str) -> str:
        if name.startswith("/"):
            return (self._named_top or f"{SCHEME}{self._server}{self._top}") + name
        return name if scheme_of(name) else self._scheme + name

    def export(self, name: str) -> Export:
        anchor, self.latest = anchor_of(name), name
        if anchor not in self._exports:
            if not anchor:
                raise ValueError(f"{name!r} names no server: write rdmafs://NAME/path or nfs://host/path, or give the filesystem a source")
            server = self.url(anchor).removeprefix(SCHEME)
            if server.startswith(NAMED_SCHEME):
                self._exports[anchor] = _find_named(server, self._options_for(""), anchor)
            elif self._is_own(server):
                self._exports[anchor] = self._exports[""]._replace(top="", anchor=anchor)
            else:
                self._exports[anchor] = Export(_source_of(server), self._options_for(server), "", anchor)
        return self._exports[anchor]

    def _option(self, key: str) -> str:
        return next((each.partition("=")[2] for each in reversed(self._options.split(",")) if each.startswith(key + "=")), "")

    def _own_port(self) -> str:
        return _split_server(self._server)[1] or self._option("port") or _DEFAULT_PORT

    def _is_own(self, server: str) -> bool:
        host, port = _split_server(server)
        return bool(host) and host == _split_server(self._server)[0] and (port or self._option("port") or _DEFAULT_PORT) == self._own_port()

    def _options_for(self, server: str) -> str:
        """Options overrule a source, so those that locate this filesystem's server would send another server's URL there too.

        server is empty for a named export.
        """
        host, port = _split_server(server)
        dropped: tuple[str, ...] = ()
        if (port and port != self._own_port() and (self._server or self._option("port"))) or (self._server and not server):
            dropped += _PORT_OPTIONS
        if self._server and host != _split_server(self._server)[0]:
            dropped += _ADDRESS_OPTIONS
        return ",".join(each for each in self._options.split(",") if each.partition("=")[0] not in dropped)

    def _name_of_url(self, url: str) -> str:
        anchor = anchor_of(url)
        if self._named_top and is_within(url, self._named_top):
            return url[len(self._named_top) :] or "/"
        if anchor.startswith(SCHEME) and self._is_own(anchor.removeprefix(SCHEME)) and is_within(url[len(anchor) :], self._top):
            return url[len(anchor) + len(self._top) :] or "/"
        return url

    def _without_dots(self, name: str) -> str:
        """A ".." at the top stays there. One that follows no directory is left for the server to refuse."""
        reached = anchor_of(name)
        parts = name[len(reached) + 1 :].split("/")
        for index, part in enumerate(parts):
            if part != "..":
                reached += "/" + part
            elif reached != anchor_of(reached):
                directory = self._real_directory(reached)
                if directory is None:
                    return "/".join([reached, *parts[index:]])
                reached = parent_of(directory).rstrip("/")
        return reached or "/"

    def _real_directory(self, name: str) -> str | None:
        """Return a name for the directory whose last part is no link, or None if it is no directory."""
        export = self.export(name)
        found, top = export.run([export.operation("resolve", name), export.operation("resolve", export.anchor)])
        if not stat.S_ISDIR(found.get("Info", {}).get("Mode", 0)):
            return None
        if "Followed" not in found:
            return name
        real, real_top = decode(found["Followed"]), decode(top.get("Followed") or top["Real"]).rstrip("/") if export.top else ""
        if is_within(real, real_top):
            return export.anchor + real[len(real_top) :]
        # What lies outside a named export has no other name, so the server follows the dots.
        return self.name(SCHEME + self._server + real) if self._server and not export.anchor else None
