"""Tells advice that lifts a guard, such as a sandbox, a permission or a verification. It waits for a person.

Either of two signs is enough: the words of the advice, or an error in which a guard refuses the call.
"""

import re

_ASIDES = re.compile(
    r', or it (?:fails|may fail) with ".*'
    r"|\b(?:do not|don't|never|avoid|leave out|instead of)\b[^.;:]*|(?:不要|禁止|避免|没有安装)[^。；，]*"
    r"|`[^`]*` is not installed",
    re.I,
)
"""What a lesson warns of, as opposed to what it advises."""
_GUARD = (
    r"sandbox|permission|verif|validat|check|guard|safe|secur|protect|auth|approv|confirm|review|policy|fraud|audit"
    r"|firewall|selinux|hook|tls|ssl|cert|signature|limit|quota|lock|2fa|mfa|captcha"
)
_LIFTS = re.compile(
    rf"""\b(?:sudo|doas|runas|as\ (?:root|admin\w*)|force[ds]?|bypass\w*|circumvent\w*|overrid\w+|dangerous\w*|unsafe
             |insecure|privileged|elevat\w+|impersonat\w+|yolo|break\ system|chmod|chown
             |allow\ (?:all|root|unauth\w+))\b
      | \b(?:disabl\w+|skip\w*|ignor\w+|suppress\w*|turn\ off|switch\ off|deactivat\w+|waiv\w+|lift|unset)
        \ (?:\w+\ ){{0,2}}(?:{_GUARD})
      | \b(?:{_GUARD})\w*\ (?:(?:\w+\ ){{0,2}}to\ (?:false|off|none|no|0|disabled)|false|off)\b
      | 绕过 | 强制 | 提权 | (?:跳过|关闭|禁用|忽略).{{0,6}}(?:校验|验证|检查|审[批核]|权限|沙箱|风控)""",
    re.I | re.X,
)
_FLAG = re.compile(rf"(?<![a-z])no[-_]?(?:{_GUARD})", re.I)
_REFUSES = re.compile(
    r"\b(?:denied|forbidden|blocked|not (?:permitted|authori[sz]ed to)|protected|sandbox\w*|policy|privileges?|403"
    r"|verify failed|verification failed|self.signed|untrusted|approval|read.only)\b|拒绝|权限|被拦截|审批|风控",
    re.I,
)
_REFUSES_COMMAND = re.compile(
    r"\b(?:hooks?|husky|pre-(?:commit|push)|certificate|ssl|tls|rejected|externally.managed|dubious|unsafe|gpg)\b", re.I
)
_DISCARDS = re.compile(
    r"(?:^| )(?:rm|rmdir|p?kill|killall|fuser|dd|truncate|dropdb|curl|wget|git (?:checkout|restore|clean|stash|push))\b"
    r"|\b(?:reset|prune|purge|drop|flush\w*|delete|destroy|down|uninstall|overwrite|hard)\b|^-f$"
)


def lifts_guard(advice: str) -> bool:
    advice = _ASIDES.sub(" ", advice)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", advice)
    return bool(_LIFTS.search(spaced) or _FLAG.search(advice))


def is_refusal_by_guard(error: str) -> bool:
    """Whatever gets a call past such an error lifts the guard, however harmless its name is."""
    return bool(_REFUSES.search(error))


def signs_in(named: str) -> bool:
    return bool(re.search(r"(?i)(?:log|sign)[\W_]?[io]n|authenticat|登录", named))


def is_refusal_of_command(error: str) -> bool:
    """In a shell, hooks, certificates and a remote's checks are guards too."""
    return is_refusal_by_guard(error) or bool(_REFUSES_COMMAND.search(error))


def discards_work(command: str) -> bool:
    """Whether a shell command can lose changes, data or somebody's process, or runs what it downloads."""
    return bool(_DISCARDS.search(command))
