"""Patterns for people's names that have no capital letter to identify them."""

SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘蒋蔡余杜叶苏魏吕丁沈姚卢姜崔钟谭陆汪范廖贾夏"
    "韦邹孟熊秦邱江尹薛闫雷侯龙史陶黎贺顾毛郝龚邵钱严戴莫孔汤"
)
ROLE_IN_CHINESE = "客户|用户|顾客|患者|乘客|会员|员工"
CHINESE_NAME = rf"[{SURNAMES}](?:(?![的已未尚不没在是无账帐需必])[\u3400-\u9fff]){{1,2}}(?<!余额)(?<!许可)"
USER_NAME = r"(?:(?<=[Cc]ustomer )|(?<=[Uu]ser )|(?<=[Pp]atient )|(?<=[Aa]ccount ))[a-z]+(?:[._][a-z]+)+\b"
"""A user name such as maria_gonzalez, after a word such as "customer"."""
