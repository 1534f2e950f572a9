# BASE is the image from github.com/microsoft/windows-host-process-containers-base-image.
ARG BASE
FROM ${BASE}
COPY nodeconfig.exe /nodeconfig.exe
