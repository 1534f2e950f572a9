# Makes PowerShell on Linux as much like a node's as the scripts need. $env:TREE is the node's files.
$PSNativeCommandArgumentPassing = 'Legacy'
$env:SystemDrive = $env:SYSTEMDRIVE = 'C:'
$null = New-PSDrive -Name C -PSProvider FileSystem -Root "$env:TREE/c" -Scope Global
Set-Location C:\k

# On Windows, a path that begins with a slash is on the current drive.
function Get-Content($Path, [switch]$Raw) {
    if ($Path -like '/*' -and $Path -notlike "$env:TREE/*") { $Path = "C:$Path" }
    Microsoft.PowerShell.Management\Get-Content $Path -Raw:$Raw
}

function Get-NetIPAddress { [pscustomobject]@{ Family = 4; IPAddress = '192.0.2.7' } }
