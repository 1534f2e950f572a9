# For a Windows image on a base of your choice; `make push` packs one that needs none. BASE may be the image from
# github.com/microsoft/windows-host-process-containers-base-image.
ARG BASE
FROM ${BASE}
COPY nodeconfig.exe /nodeconfig.exe
